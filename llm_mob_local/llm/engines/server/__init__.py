"""Engines that send requests to the user's vLLM, llama.cpp or Ollama server."""
