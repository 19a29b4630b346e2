"""The Lightning side: the module, the data module, and the callbacks that decide when things happen."""
