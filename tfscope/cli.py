"""The `tfscope` program: runs a command, and turns bad input into one line and exit status 2."""

# The user's files are on `sys.path` until `main` has begun, so nothing that one could replace is imported up here.
import os
import sys

from tfscope.libraries import own_process_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    import typer


def build() -> "typer.Typer":
    from tfscope.commands._app import application

    return application()


def main() -> None:
    sys.path[:] = own_process_path()
    from tfscope.commands._shortcut import shortcut

    try:
        if action := shortcut(sys.argv[1:]):
            action()
            sys.exit(0)
        build()(prog_name="tfscope")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from tfscope.recording import InputError
        from tfscope.report.text import printable

        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        elif isinstance(error, InputError):
            message = str(error)
        else:
            raise
        if sys.stderr:
            print(f"tfscope: {printable(message)}", file=sys.stderr)
        sys.exit(2)
