import signal

# A process that was started in the background has SIGINT ignored, so Ctrl-C would never arrive.
signal.signal(signal.SIGINT, signal.default_int_handler)
