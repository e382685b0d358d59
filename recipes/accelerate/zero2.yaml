# Precision, clipping and accumulation come from the recipe, and the process count from the launch.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
deepspeed_config:
  zero_stage: 2
  gradient_accumulation_steps: auto
  gradient_clipping: auto
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
  zero3_init_flag: false
