"""The gRPC edge: generated code, and what turns its messages into model types and back."""
