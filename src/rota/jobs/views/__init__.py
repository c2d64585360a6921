"""Jobs as others see them: the API's clients, their own masters and the simulator."""
