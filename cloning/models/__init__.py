"""Model files: import of any Keras file, inference without TensorFlow, saliency, saving and export."""
