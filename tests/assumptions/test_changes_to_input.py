"""The many ways in which a job can change what a stage reads, after a cache would have kept it."""

import pytest

from tests.assumptions.projects import Written
from tfscope.analyzers.facts.assumptions import FilesStayTheSame, PythonRepeats
from tfscope.recording.verdicts import worst

JOB = """
import csv, pickle, wave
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
    "later", ["log.write(str(logs))", "wave.open('beep.wav', 'wb')", "os.path.getsize('labels.txt')"]
)
def test_writing_to_another_file_is_no_change(later):
    assert may_be_cached("log = open('history.log', 'w')", TEXT, later)
