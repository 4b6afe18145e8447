"""The many ways in which a job can change what its step reads."""

import pytest

from tests.assumptions.test_steps import compiled
from tfscope.collectors.project.files import Files

IMPORTS = "import argparse, collections, contextlib, contextvars, operator, pathlib, threading, time\n"
MASK = "mask = np.ones(4)"
KEEPER = "class Keeper:\n    def __init__(self, given):\n        self.given = given\n        self.given['beta'] = 2"
COUNTED = "class Counted:\n    made, count = [], 0\n    def __init__(self):\n        "
SCALE = "class Scale:\n    def __init__(self, by=1):\n        self.by = by\n    def of(self):\n        return 1\n"
SCALE += "class Doubled(Scale):\n    def of(self):\n        return 2\nscale = Scale()"
CHANGES = [
    ("chosen = {1}", "len(chosen)", "chosen.difference_update({1})"),
    ("counts = collections.Counter()", "counts['a']", "counts.subtract('a')"),
    ("", "weights[0]", "weights.__setitem__(0, 2)"),
    ("view = settings.values()", "sum(view)", "settings['beta'] = 2"),
    ("both = collections.ChainMap(settings, {})", "both['beta']", "settings['beta'] = 2"),
    ("class Terms(list): ...\nterms = Terms()", "sum(terms)", "terms.append(2)"),
    (MASK, "mask", "halved = np.multiply(mask, 0.5, mask)"),
    (MASK, "mask", "kept = np.less(x, 5, mask)"),
    (MASK, "mask", "roots = np.sqrt(mask, mask)"),
    (MASK, "mask", "clipped = np.clip(x, 0, 1, mask)"),
    (MASK, "mask", "sums = x.sum(0, None, mask)"),
    (MASK, "mask", "finite = np.nan_to_num(mask, copy=False)"),
    (MASK, "mask", "middle = np.median(mask, overwrite_input=True)"),
    (MASK + "\nfrom scipy import ndimage", "mask", "smooth = ndimage.gaussian_filter(x, 1, output=mask)"),
    (MASK + "\nfrom sklearn import preprocessing", "mask", "unit = preprocessing.scale(mask, copy=False)"),
    (MASK, "mask", "count = sys.stdin.buffer.readinto(mask)"),
    (MASK, "mask", "list(map(operator.setitem, [mask], [0], [0]))"),
    ("mask = np.load('mask.npy', mmap_mode='r')", "mask", "np.save('mask.npy', x)"),
    ("flag = threading.Event()", "(2 if flag.is_set() else 1)", "flag.set()"),
    ("scale = contextvars.ContextVar('scale')", "scale.get()", "token = scale.set(2)"),
    ("parser = argparse.ArgumentParser()\nargs = parser.parse_args()", "args.rate", "parser.parse_args([], args)"),
    ("args = argparse.Namespace(rate=1)\nby_name = vars(args)", "args.rate", "by_name |= {'rate': 2}"),
    (SCALE + "\nby_name = scale.__dict__", "scale.by", "by_name |= {'by': 2}"),
    ("import array\nitems = same = array.array('f')", "len(items)", "same += items"),
    ("from absl.flags import FLAGS", "FLAGS.rate", "FLAGS(['', '--rate=2'])"),
    ("", "float(os.environ['RATE'])", "os.environ.update(RATE='2')"),
    ("import gin\n@gin.configurable\ndef rate(): ...", "rate()", "gin.bind_parameter('rate.by', 2)"),
    ("import networkx as nx\ngraph = nx.Graph()", "nx.to_numpy_array(graph)", "nx.add_path(graph, [1, 2])"),
    ("", "settings['beta']", "threading.Timer(9, settings.update, [{'beta': 1}])"),
    ("", "2", "for action, *arguments in [(setattr, drop, 'rate', 0.5)]: action(*arguments)"),
    (KEEPER, "settings['beta']", "Keeper(settings)"),
    (COUNTED + "self.made.append(1)", "len(Counted.made)", "Counted()"),
    (COUNTED + "self.__class__.count += 1", "Counted.count", "Counted()"),
    (SCALE, "scale.by", "scale.__init__(2)"),
    (SCALE, "scale.by", "scale.__dict__ = {'by': 2}"),
    (SCALE, "scale.of()", "scale.__class__ = Doubled"),
]


@pytest.mark.parametrize(("set_up", "read", "later"), CHANGES, ids=[each[2] for each in CHANGES])
def test_the_change_is_seen_and_nothing_is_seen_without_it(set_up, read, later):
    assert compiled(set_up=IMPORTS + set_up, read=read) == "plain"
    assert compiled(set_up=IMPORTS + set_up, read=read, later=later) != "plain"


@pytest.mark.parametrize(
    "handed", ["threading.Timer(9, weights.append, [3]).start()", "contextlib.ExitStack().callback(weights.clear)"]
)
def test_a_method_that_a_library_is_given_beforehand_may_be_called_later(handed):
    assert compiled(set_up=IMPORTS + handed, read="sum(weights)") == "*weights"


@pytest.mark.parametrize(
    "read", ["pathlib.Path('flag').is_file()", "os.path.isdir('flag')", "os.stat('flag').st_size", "time.gmtime()[4]"]
)
def test_a_step_that_looks_at_the_disk_or_the_clock_stays_eager(read):
    assert compiled(set_up=IMPORTS, read=read)[0] == "unsafe"


@pytest.mark.parametrize("later", ["np.less(x, mask)", "np.clip(x, 0, mask)", "np.where(x, 0, mask)", "x.dot(mask)"])
def test_an_array_that_numpy_only_reads_has_not_changed(later):
    assert compiled(set_up=MASK, read="mask", later=f"result = {later}") == "plain"


@pytest.mark.parametrize("making", ["self.items = []", "self.items = new_list()", "self.fill()"])
def test_a_constructor_may_change_what_it_has_made_itself(making):
    set_up = f"""
def new_list():
    return []
class Own:
    def __init__(self):
        {making}
        self.items.append(1)
    def fill(self):
        self.items = new_list()
own = Own()"""
    assert compiled(set_up=set_up, read="len(own.items)", later="Own()") == "plain"


def test_a_package_that_pip_put_outside_site_packages_is_no_part_of_the_project(tmp_path):
    paths = [tmp_path / "train.py", tmp_path / "own" / "agent.py", tmp_path / "gymnasium" / "core.py"]
    (tmp_path / "gymnasium-1.2.0.dist-info").mkdir()
    files = Files(lambda _: "", map(str, paths))
    assert [each.path for each in files.known] == [str(each) for each in paths[:2]]
