# The scratchpad and place/role vectors beside plain SFT, on real weights, with SFT's own settings.
extends: smollm2-360m

# The formats in which this pair has a deficit.
problems:
  formats: [english, polish]

probe:
  items: 300

posttraining:
  methods: [sft]
  seeds: 1

exploratory:
  methods: [scratchpad, place_role]
  learning_rates: 3e-5
  problems_per_step: 16
  shots: 1
