"""The one analysis of what a job's own code can change, draw or write, and when.

It reads every file of the project and follows objects through names, attributes, containers and calls. It runs none of
that code. Where it loses track of an object it says so, and what rests on that object is then unknown.

analysis   The way in.
scopes     One file's functions, and which assignments each name can see.
files      The project's files, found by following its imports.
values     What an expression can stand for.
libraries  What the calls of TensorFlow, Keras, numpy and the standard library do.
heap       What is known of every object: its fields, its contents and the stores to it.
flow       Fills the heap by going through the code until nothing new is found, with `imports`,
           `objects`, `calls`, `unnamed_calls`, `library_calls` and `library_changes`.
order      What can still run once the job has come to some place.
extent     All the code that a step or a stage runs.
effects    What that code draws, writes and prints.
reads      The Python state that it reads.
state      What changes that state later, with `touches`.
constants  The numbers and paths that the source spells out.
disk       The files that the code reads and writes.
"""
