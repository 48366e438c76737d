"""The keys that the first release wrote into every cache key, by section. Never add to them.

Any other key is in a cache key only where it differs from its default. So a new key invalidates
nothing, as long as its default means what cropline did before the key existed.
"""

ALWAYS_IN_CACHE_KEYS = {
    "Data": "format split split_version holdout merge_val group source_splits labels columns "
    "pattern background box_frame limits features exclude filter map",
    "Split": "train val test",
    "Columns": "path label split",
    "Limits": "pixels image_bytes xml_bytes boxes",
    "FeatureSpec": "shape dtype raw default indices row_lengths",
    "Reading": "features exclude filter map",
    "Target": "separator",
    "Audit": "max_quarantined max_duplicates max_near_duplicates max_leaks max_label_conflicts "
    "max_tiny_images max_blank_images max_odd_shapes max_tiny_classes max_missing_classes "
    "max_imbalance max_vanished max_vanished_classes max_relabelled max_class_shift "
    "max_size_shift max_brightness_shift tiny_side odd_aspect near_distance",
    "Image": "size eval_crop",
    "Augment": "name crop flip randaugment autoaugment mixup cutmix mix_by order",
    "RandomCrop": "area aspect aspect_of min_covered",
    "RandAugment": "layers magnitude",
    "Output": "task label loss weight metrics scale separator",
    "Tasks": "inputs outputs default_model",
    "Gate": "min max min_class_recall max_drop max_class_drop min_class_examples significance "
    "allow_untested",
    "TransformSettings": "mode short_side",
    "Training": "image augment inputs outputs model train seed",
    "Named": "args",
    "Optimizer": "name args",
    "Loss": "name args",
    "Model": "backbone weights freeze head_epochs dropout normalize args per_record",
    "Train": "epochs batch_size learning_rate optimizer schedule warmup_epochs plateau "
    "early_stopping monitor direction loss metrics label_smoothing class_weights weight_decay "
    "clip_norm accumulate ema steps_per_epoch validation_steps shuffle_buffer precision xla "
    "steps_per_execution callbacks eager",
    "EarlyStopping": "enabled patience delta from_epoch baseline",
    "Plateau": "patience delta factor",
}
