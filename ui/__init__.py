"""The Gradio app. It calls the same engine as HTTP; only the entry point imports it."""
