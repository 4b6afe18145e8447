"""The program that runs one copy of a job inside its sandbox.

It is started without `site`, so it uses only the standard library. A copy is a chain of three processes:

    lifetime.py      stays outside the sandbox, and ends all the others when the job or tfscope ends
    supervisor.py    is inside the sandbox, and answers the system calls that the seccomp filter holds up
    the job
"""
