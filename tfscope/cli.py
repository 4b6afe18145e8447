"""The `tfscope` program: runs a command, and turns bad input into one line and exit status 2."""

# The user's files are on `sys.path` until `main` has begun, so nothing that one could replace is imported up here.
import sys

from tfscope.libraries import own_process_path


def main() -> None:
    sys.path[:] = own_process_path()
    try:
        from tfscope.commands._app import application

        application()(prog_name="tfscope")
    except KeyboardInterrupt:
        sys.exit(130)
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
