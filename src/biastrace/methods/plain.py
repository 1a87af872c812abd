"""Fine-tuning on cross-entropy alone."""

from biastrace.methods.base import Method

METHOD = Method
