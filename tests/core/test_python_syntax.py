import gc
import time
from concurrent.futures import ThreadPoolExecutor

from seasoned.core import python_syntax


def test_threads_can_parse_while_the_garbage_collector_lets_others_run():
    def parse(depth):
        return parse(depth - 1) if depth else python_syntax.statements("f([1, 2, 3])\n" * 200)

    def pause(*_):
        time.sleep(0.001)

    usual = gc.get_threshold()
    gc.set_threshold(500, 1000, 1000)
    gc.callbacks.append(pause)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert {len(each) for each in threads.map(parse, range(16))} == {200}
    finally:
        gc.callbacks.remove(pause)
        gc.set_threshold(*usual)
