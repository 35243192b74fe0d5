"""A line of explanation for each figure in the report."""

MEANINGS = {
    "samples": "How many were scored",
    "unreadable": "Files that could not be read, and are not scored",
    "split": "The part of the data that was scored",
    "weights": "The model that was scored",
    "input": "The predictions that were scored",
    "data": "What it was scored on",
    "loss": "What training lowers",
    "grad_norm": "Length of the gradient, before clipping",
    "lr": "Learning rate",
    "data_time": "Seconds that a step waited for its data",
    "step_time": "Seconds a step",
    "memory_gb": "Peak memory",
    "seconds": "Time for one result",
    # Meshes
    "bits_per_face": "Bits that the model needs to describe a face of the true mesh; lower is better",
    "chamfer": "Mean distance between result and truth, as a share of the diagonal; lower is better",
    "hausdorff": "Largest such distance",
    "normal_consistency": "How well the surfaces' directions agree; 1 is best",
    "completed": "Share of results that ended before the limit on faces",
    "watertight": "Share of results without an open edge",
    "outer_chamfer": "The chamfer distance without the faces that are hidden inside a mesh",
    "crossing": "Share of the faces that cross another or are doubled",
    "inward": "Share of the visible area that shows its back",
    "route_decoder": "Share of results with the decoder's own faces",
    "route_rebuilt": "Share of results with the decoder's surface and new faces",
    "route_classical": "Share of results made without the network",
    "faces": "Triangles of a result",
    "missing": "Meshes that have no prediction",
    "skipped_as_too_large": "Meshes over data.max_faces, which are not scored",
    # Objects and parts
    "accuracy": "Share named correctly",
    "best_test_epoch_accuracy": "The best of any epoch, as PPT reports it; too high, since the test split chose it",
    "mean_class_accuracy": "The same with every class counting equally",
    "calibration_error": "Mean gap between the probability given and the share that is right; lower is better",
    "sure": "Share of answers given at a probability of 0.8 or more",
    "unknown": "Share of objects that predict would call unknown",
    "draws": "Runs on different draws of the training objects",
    "folds": "Runs, each scored on the objects that it did not see",
    "instance_miou": "Overlap of true and predicted parts, averaged over objects; 1 is best",
    "class_miou": "The same with every class counting equally",
    # Scenes
    "ap": "Average precision of the objects found, at overlaps from 50% to 90%; 1 is best",
    "ap50": "Average precision where an object counts as found at 50% overlap",
    "ap25": "Average precision where an object counts as found at 25% overlap",
    "miou": "Overlap of true and predicted classes, point by point",
    "coverage": "Mean overlap of a true object with its best match",
    "weighted_coverage": "The same with large objects counting more",
    "precision": "Share of the objects found that are real",
    "recall": "Share of the real objects that were found",
    "count_error": "Mean difference between the true and the found number of objects in a scan; lower is better",
    "exact_counts": "Share of the scans in which the number of objects is right",
}
PREFIXES = {
    "raw_": "of the decoder's untouched output",
    "hull_": "of the input's convex hull, as a baseline",
    "baseline_": "of connected pieces, as a baseline",
    "majority_": "of always giving the commonest answer",
    "zero_shot_": "before tuning",
    "network_": "of the network alone",
    "views_": "of the probe on rendered views alone",
    "simple_": "of a probe on simple shape and size features",
    "sure_": "among answers at a probability of 0.8 or more",
    "loss_": "one term of it",
}


def explain(name: str) -> str:
    if name.endswith("_std"):
        return f"Spread of {name.removesuffix('_std')} between draws; its interval also counts the size of the test set"
    for prefix, whose in PREFIXES.items():
        if name not in MEANINGS and name.startswith(prefix):
            meaning = explain("loss" if prefix == "loss_" else name.removeprefix(prefix))
            return f"{meaning.partition(';')[0]}: {whose}"
    return MEANINGS.get(name, "")
