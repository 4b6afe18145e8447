"""The many ways in which a job can change what a stage reads, after a cache would have kept it."""

import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.facts.assumptions import FilesStayTheSame, PythonRepeats
from tfscope.recording.verdicts import worst

JOB = """
import csv, functools, installed, logging, mmap, pickle, shutil, sqlite3, subprocess, threading, wave
import pandas as pd
labels, rows = np.ones(9), [{"label": 1}]
SET_UP
def examples():
    for i in range(9):
        yield READ
def after_epoch(epoch, logs):
    LATER
data = tf.data.Dataset.from_generator(examples)
keras.Sequential().fit(data, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=after_epoch)])
"""
TEXT = "open('labels.txt').read()"
CHANGES = [
    ("view = pd.Series(labels)", "view[i]", "labels[0] = 2"),
    ("view = np.ma.array(labels)", "view[i]", "labels[1] = 2"),
    ("table = pd.DataFrame()\ngroups = table.groupby('a')", "groups.get_group(i)", "table.loc[0, 'label'] = 2"),
    ("mixed = np.random.permutation(rows)", "mixed[i]['label']", "rows[0]['label'] = 2"),
    ("", "rows[i]['label']", "np.random.choice(rows)['label'] = 2"),
    ("", "rows[i]['label']", "sum([rows], [])[0]['label'] = 2"),
    ("import cv2", "labels[i]", "drawn = cv2.rectangle(labels, (0, 0), (1, 1), 2)"),
    ("writer = csv.writer(open('labels.txt', 'a'))", TEXT, "writer.writerow([2])"),
    ("file = open('labels.txt', 'wb')", TEXT, "pickle.dump(2, file)"),
    ("writer = tf.io.TFRecordWriter('labels.txt')", TEXT, "writer.write(b'')"),
    ("", TEXT, "sound = wave.open('labels.txt', 'wb')"),
    ("", "pd.read_excel('labels.xlsx')", "pd.DataFrame().to_excel('labels.xlsx')"),
    ("", "np.load('labels.npy')", "np.save('labels', labels)"),
    ("", TEXT, "labels.dump('labels.txt')"),
    ("", TEXT, "open(mode='w', file='labels.txt')"),
    ("", TEXT, "shutil.copy('new/labels.txt', '.')"),
    ("", TEXT, "list(map(os.remove, ['labels.txt']))"),
    ("", "installed.read_table('store')", "installed.write_table(labels, 'store')"),
    ("", "installed.load(sys.argv[1])", "installed.save(sys.argv[1], labels)"),
    ("", "os.path.exists('best.index')", "tf.train.Checkpoint().write('best')"),
    ("base = sqlite3.connect('labels.db')", "pd.read_sql('a', base)", "pd.DataFrame().to_sql('a', base)"),
    ("base = sqlite3.connect('labels.db')", "pd.read_sql('a', base)", "base.cursor().execute('update')"),
    ("memory = mmap.mmap(open('labels.txt', 'r+b').fileno(), 0)", TEXT, "memory[0] = 1"),
    ("os.symlink('first', 'current')", "open('current/labels.txt').read()", "open('first/labels.txt', 'w')"),
]


def may_be_cached(set_up, read, later="pass"):
    project = Written(JOB.replace("SET_UP", set_up).replace("READ", read).replace("LATER", later))
    place = project.place("from_generator")
    return worst([project.judge(PythonRepeats(place)), project.judge(FilesStayTheSame(place, ()))]).is_safe


@pytest.mark.parametrize(("set_up", "read", "later"), CHANGES, ids=[each[2] for each in CHANGES])
def test_the_change_is_seen_and_nothing_is_seen_without_it(set_up, read, later):
    assert may_be_cached(set_up, read)
    assert not may_be_cached(set_up, read, later)


@pytest.mark.parametrize(
    "writer",
    [
        "logging.basicConfig(filename='NAME')",
        "logging.getLogger().addHandler(logging.FileHandler('NAME'))",
        "sys.stdout = open('NAME', 'w')",
        "logger = keras.callbacks.CSVLogger('NAME')",
    ],
)
def test_a_log_that_is_opened_beforehand_goes_on_being_written(writer):
    assert may_be_cached(writer.replace("NAME", "history.log"), TEXT)
    assert not may_be_cached(writer.replace("NAME", "labels.txt"), TEXT)


@pytest.mark.parametrize(
    "started",
    [
        "subprocess.Popen(['python', 'relabel.py'])",
        "os.system('python relabel.py &')",
        "threading.Timer(99, os.replace, ['new.txt', 'labels.txt']).start()",
        "write = functools.partial(np.savetxt, 'labels.txt')",
    ],
)
def test_what_is_started_beforehand_may_write_later(started):
    assert may_be_cached("subprocess.run(['python', 'prepare.py'])", TEXT)
    assert not may_be_cached(started, TEXT)


@pytest.mark.parametrize(
    "later", ["log.write(str(logs))", "wave.open('beep.wav', 'wb')", "os.path.getsize('labels.txt')"]
)
def test_writing_to_another_file_is_no_change(later):
    assert may_be_cached("log = open('history.log', 'w')", TEXT, later)
