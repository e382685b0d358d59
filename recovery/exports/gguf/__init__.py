"""A model as one file for llama.cpp and Ollama. `file.Gguf` is the way in."""
