"""A device's round of `flock`: audit its labels, learn from the fleet's, then pin and vote."""

import numpy as np
from scipy.special import softmax

from fedflock.codecs.mirror import Mirror
from fedflock.tasks import NOISE, Result
from fedflock.tasks.flock import PinAndVote

from ..corrections import stored_suspects, training_labels
from ..flock.atlas import Atlas, atlas_of
from ..flock.evidence import Evidence
from ..flock.geometry import Probe
from ..flock.label_audit import audit_labels
from ..flock.pinning import Learnt, drawn_pins, share_pins
from ..training.scoring import logits_of
from ..training.terms import Advised, Supervised, Term
from ..workbench import Workbench

# Networks overtake a linear probe with more classes or longer training. Over either range, their say grows as below.
CLASSES, STEPS = (10, 50), (400, 1200)
OWN_SAY = (0.25, 1.0)  # of the network's logits, beside the probe's, on the device's unlabelled images
AGREED_BONUS = (0.0, 3.0)  # added to the probe's logit for the class that the fleet agrees on
_CLASS_SMOOTHING = 0.01  # of the public set, so that a class with a few stray samples is not drawn all the time


def pin_and_vote(task: PinAndVote, bench: Workbench) -> Result:
    shape, atlas = (len(bench.public), bench.classes), atlas_of(task, bench)
    pins, votes = (Mirror(bench.memory, name, *shape) for name in ("pinned", "agreed"))
    pinned = pins.receive(task.pinned, [votes.held])
    agreed = votes.receive(task.agreed, [pinned])
    evidence = Evidence.of(pinned, agreed, bench.classes)

    is_taught, noise, learnt = bool(len(evidence.samples)), None, None
    if is_taught and len(atlas.labelled):
        learnt = Learnt(evidence.probe(atlas).logits(atlas.labelled), np.bincount(pinned, minlength=bench.classes))
        noise = audit_labels(bench, atlas, *evidence.judge(atlas, drawn_pins(bench))) if task.audit else None
    labels = training_labels(bench)
    if is_taught:
        given = bench.given_labels[atlas.labelled_rows]
        teacher = evidence.teacher(atlas, given, labels[atlas.labelled_rows] == given)
        bench.train([*bench.local_terms(labels, fixmatch=False), *_taught_terms(bench, atlas, teacher, agreed)])
    elif len(labels):
        bench.train(bench.local_terms(labels, fixmatch="model" in bench.state))

    # A wrong label looks like a hard image, so no suspect is pinned, even where it is still trained on.
    is_suspect = np.isin(bench.labelled_ids[atlas.labelled_rows].astype(str), list(stored_suspects(bench.state)))
    parts = {"pins": share_pins(task, bench, atlas, ~is_suspect, learnt), "votes": b""}
    if is_taught and len(labels):  # a model that knows only its own labels would mostly give those away
        guesses, left = logits_of(bench.model, bench.public).argmax(1), task.allowance - len(parts["pins"])
        parts["votes"] = Mirror(bench.memory, "votes", *shape).send(guesses, left, [agreed, pinned])
    return Result(parts, {} if noise is None else {NOISE: noise})


def _taught_terms(bench: Workbench, atlas: Atlas, teacher: Probe, agreed: np.ndarray) -> list[Term]:
    """The teacher gives soft targets for every public sample, and advises on the device's own unlabelled images."""
    recipe, labels = bench.recipe, training_labels(bench)
    lead = max(np.interp(bench.classes, CLASSES, (0, 1)), np.interp(bench.job.round * recipe.steps, STEPS, (0, 1)))
    own_say, bonus = (float(low + lead * (high - low)) for low, high in (OWN_SAY, AGREED_BONUS))
    logits = teacher.logits(atlas.public) + bonus * (agreed[:, None] == np.arange(bench.classes))
    likeliest = logits.argmax(1)
    evenly = 1 / (np.bincount(likeliest) + _CLASS_SMOOTHING * len(likeliest))[likeliest]
    advice, prior = teacher.logits(atlas.unlabelled), bench.prior_of(labels[labels >= 0])
    return [
        Supervised(bench.public, softmax(logits, axis=1), recipe.public_batch, recipe.public_weight, evenly),
        Advised(atlas.unlabelled_pool, advice, recipe.unlabelled_batch, recipe.unlabelled_weight, prior, own_say),
    ]
