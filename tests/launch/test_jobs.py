import signal
import sys
import threading
import time

from launch import jobs


def test_a_signal_that_reaches_a_jobs_thread_stops_it_and_starts_no_other():
    statuses = []

    def job(start):
        time.sleep(0.05)  # Until the main thread waits.
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        statuses.append(start([sys.executable, "-Sc", "import time; time.sleep(20)"], None))
        return statuses[-1]

    assert jobs.run([job, job], [jobs.Share()], past_failures=True) == 128 + signal.SIGTERM
    assert statuses == [128 + signal.SIGTERM]
