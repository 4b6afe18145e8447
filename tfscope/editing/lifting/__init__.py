"""Lift statements out of their loop into a function that can be a graph, and leave what needs Python outside it."""
