from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="adaptation needs the adapt extra")

from crossface.datasets import make_faces  # noqa: E402
from crossface.errors import InputError  # noqa: E402
from crossface.features.extractors import parse_feature  # noqa: E402
from crossface.training.adaptation.course import (  # noqa: E402
    Course,
    descend,
    whitened_changes,
)
from crossface.training.adaptation.student import (  # noqa: E402
    OPERATORS,
    Student,
)
from crossface.vision.enhancement import clean  # noqa: E402
from crossface.vision.faces import Face, Place  # noqa: E402
from tests.adaptation import networks  # noqa: E402

pytestmark = pytest.mark.slow

ALL = 0, 1
CROPS = [
    Face(each.image, Place(np.array(each.landmarks, float))).thumbnail()
    for each in make_faces(12, "photo").samples
]


def student_of(build, folder):
    return Student(parse_feature(build(folder / "net.onnx")).network)


def negatives(student, wrong=False):
    """Examples that ask for a photo's taps from its negative, or else for their opposite."""

    def draw(random, n):
        crops = [CROPS[i] for i in random.integers(len(CROPS), size=n)]
        return [~crop for crop in crops], [-t if wrong else t for t in student.targets(crops)]

    return draw


def cosines(first, second):
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    return torch.cosine_similarity(first.cpu(), second.cpu()).numpy()


def exported(student, change, crops):
    return student.file.load(False, change).run(list(map(clean, crops)))[0]


@pytest.mark.parametrize("has_bfloat16", [False, True])
@pytest.mark.parametrize("build", [networks.mobile, networks.residual, networks.channels_last])
def test_the_exported_network_has_learnt_and_agrees_with_the_trained_one(
    build, has_bfloat16, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    student, shown = student_of(build, tmp_path), [~crop for crop in CROPS]
    course = Course(negatives(student), ALL, 25, 0.05, seed=0)
    change = descend(student, course, tmp_path / "state", "")
    wanted, before, after = (
        exported(student, *each) for each in ((None, CROPS), (None, shown), (change, shown))
    )
    assert 1 - cosines(after, wanted).mean() < (1 - cosines(before, wanted).mean()) / 2
    trained = student.describe(shown, student.network.cast(student.weights_with(change)))[0]
    assert cosines(trained, after).min() > (0.995 if has_bfloat16 else 0.9999)


def test_sface_changed_in_pytorch_is_the_sface_that_matches(real_data, tmp_path):
    student = Student(parse_feature("sface").network)
    change = descend(student, Course(negatives(student), ALL, 3, 0.05, 0), tmp_path / "s", "")
    trained = student.describe(CROPS, student.network.cast(student.weights_with(change)))[0]
    assert cosines(trained, exported(student, change, CROPS)).min() > 0.99
    assert cosines(trained, exported(student, None, CROPS)).max() < 0.97
    assert sum(part.nbytes for parts in change.layers.values() for part in parts) < 3.5e6


@pytest.mark.parametrize(
    "build", [networks.mobile, networks.residual, networks.channels_last, None]
)
def test_the_targets_are_the_frozen_students_own_taps(build, tmp_path, request):
    if not build:
        request.getfixturevalue("real_networks")
    student = student_of(build, tmp_path) if build else Student(parse_feature("sface").network)
    taps = student.targets(CROPS[:3]), student.describe(CROPS[:3], student.frozen)
    assert min(cosines(*pair).min() for pair in zip(*taps, strict=True)) > 0.98


def test_a_second_course_keeps_the_firsts_change_outside_its_span(tmp_path):
    student = student_of(networks.mobile, tmp_path)
    course = Course(negatives(student), (0.5, 1), 3, 0.05, 0)
    first = descend(student, course, tmp_path / "a", "")
    course = replace(course, span=(0, 0.2), start=first)
    second = descend(student, course, tmp_path / "b", "").floats()
    assert second.keys() - first.layers.keys() == set(student.convolutions((0, 0.2)))
    for name, (kernel, _) in first.floats().items():
        np.testing.assert_allclose(second[name][0], kernel, atol=1e-5)


def test_another_kind_of_network_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"can't train net\.onnx, which uses Erf, Softmax"):
        student_of(networks.attentive, tmp_path)


def test_the_quick_prelu_has_pytorchs_gradient():
    torch.manual_seed(0)
    x, slopes = torch.randn(2, 5, 4, 4, requires_grad=True), torch.randn(5)
    ours, theirs = OPERATORS["PRelu"](x, slopes.view(5, 1, 1)), torch.prelu(x, slopes)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, theirs)))


def test_changing_a_kernel_leaves_its_mean_output_alone(tmp_path):
    student = student_of(networks.mobile, tmp_path)
    name, fed = student.convolutions(ALL)[-1], {}
    student.run(CROPS[:8], student.frozen, lambda conv, x, _: fed.update({conv: x.float()}))
    layer = whitened_changes(student, student.network.weights, CROPS[:8], ALL)[name]
    before = torch.conv2d(fed[name], *layer.weights())
    torch.nn.init.normal_(layer.parameters[0])
    shift = torch.conv2d(fed[name], *layer.weights()) - before
    assert shift.mean(dim=(0, 2, 3)).abs().max() < 0.01 * shift.std()


def test_a_seed_fixes_the_result_and_an_interrupted_run_resumes_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr("crossface.training.adaptation.course._SECONDS_BETWEEN_SAVES", 0)
    student, drawn = student_of(networks.mobile, tmp_path), []
    examples = negatives(student)
    course = Course(examples, ALL, 16, 0.02, seed=0, held_out=examples)

    def run(name, **changes):
        return descend(student, replace(course, **changes), tmp_path / name, "")

    def interrupted(random, n):
        drawn.append(n)
        if len(drawn) == 22:
            raise KeyboardInterrupt
        return examples(random, n)

    whole = run("whole")
    assert run("other", seed=1) != whole
    with pytest.raises(KeyboardInterrupt):
        run("broken", examples=interrupted)
    assert run("broken", examples=interrupted) == whole
    assert len(drawn) < 40  # An unbroken run draws 33 times.
    assert (tmp_path / "broken").stat().st_mode & 0o077 == 0
    (tmp_path / "broken").write_bytes(b"damaged")
    assert run("broken") == whole


def test_training_stops_early_once_held_out_examples_suffer(tmp_path):
    student, drawn = student_of(networks.mobile, tmp_path), []

    def examples(random, n):
        drawn.append(n)
        return negatives(student)(random, n)

    course = Course(examples, ALL, 40, 0.01, 0, held_out=negatives(student, wrong=True))
    stopped = descend(student, course, tmp_path / "a", "")
    assert len(drawn) <= 1 + 2 * 20
    finished = descend(student, replace(course, held_out=None), tmp_path / "b", "")
    frozen = exported(student, None, CROPS)
    early, late = (cosines(exported(student, c, CROPS), frozen).mean() for c in (stopped, finished))
    assert early > late
