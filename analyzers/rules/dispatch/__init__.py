"""Time that is lost in getting work to the device."""
