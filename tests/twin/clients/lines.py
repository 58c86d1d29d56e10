"""The inside of a worker in Python: a call for each line, answered when it is done."""

import json
import os
import sys
import threading


def serve(make):
    answers, lock = os.fdopen(os.dup(1), "w", buffering=1), threading.Lock()
    os.dup2(2, 1)  # libraries print

    def answer(number, call):
        result = make(json.loads(call))
        with lock:
            answers.write(f"{number} {json.dumps(result)}\n")

    for line in sys.stdin:
        threading.Thread(target=answer, args=line.split(" ", 1), daemon=True).start()
