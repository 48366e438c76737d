"""The ONNX graph that prepares pixels of any size, as `core.images` does."""

from collections.abc import Sequence

import onnx.parser

from components.core.artifacts.card import ModelCard
from components.core.images.colour import PALE_LEVEL, PALE_SHARE
from components.core.images.geometry import LONGEST_ASPECT, MARGIN, resized_for_crop

OPSET = 18  # The first whose Resize can antialias.
OUTPUT = "view"
_SHRINK = 'mode = "linear", antialias = 1'
_BICUBIC = 'mode = "cubic", cubic_coeff_a = -0.5'


def _pair(name: str, values: Sequence[int]) -> str:
    return f"{name} = Constant <value_ints = [{values[0]}, {values[1]}]> ()"


def _resize(result: str, image: str, size: str, method: str) -> str:
    """Rounds to whole levels afterwards, as the model saw them in training."""
    return f"""
        {result}_shape = Concat <axis = 0> (leading, {size})
        {result}_resized = Resize <{method}, exclude_outside = 1> ({image}, , , {result}_shape)
        {result}_rounded = Round ({result}_resized)
        {result} = Clip ({result}_rounded, black, white)
    """


def _number(name: str, value: float) -> str:
    return f"{name} = Constant <value_float = {float(value):.9e}> ()"


def _raw_band(card: ModelCard) -> str:
    black, white = card.value_range
    return f"""
        {_number("lowest", black)} {_number("deep_step", 255 / (white - black))}
        {_number("plain_step", 255 / (white - black) if card.is_of_deep_images else 1)}
        {_pair("plane", (1, 2))}
        peak = ReduceMax (pixels, plane)
        is_deep = Greater (peak, white)
        step = Where (is_deep, deep_step, plain_step)
        above = Sub (pixels, lowest)
        stretched = Mul (above, step)
        is_lit = Greater (stretched, black)
        known = Where (is_lit, stretched, black)
        level = Min (known, white)
        grey = Concat <axis = 3> (level, level, level)
    """


def _on_canvas(canvas: str) -> str:
    # The ground is black where the pale share is above this, and no share is above 1.
    most_pale = {"white": 2, "auto": PALE_SHARE, "black": -1}[canvas]
    return f"""
        {_number("pale_level", PALE_LEVEL)} {_number("most_pale", most_pale)}
        {_number("tiny", 1e-6)} {_pair("parts", (3, 1))} {_pair("area", (1, 2))}
        last = Constant <value_ints = [3]> ()
        ink, alpha = Split <axis = 3> (pixels, parts)
        darkest = ReduceMin (ink, last)
        is_pale = Greater (darkest, pale_level)
        pale_alpha = Where (is_pale, alpha, black)
        pale = ReduceSum (pale_alpha, area)
        visible = ReduceSum (alpha, area)
        some_visible = Max (visible, tiny)
        pale_share = Div (pale, some_visible)
        vanishes = Greater (pale_share, most_pale)
        ground = Where (vanishes, black, white)
        opacity = Div (alpha, white)
        contrast = Sub (ink, ground)
        shown = Mul (contrast, opacity)
        laid = Add (shown, ground)
    """


def _as_rgb(card: ModelCard) -> str:
    image, canvas = "float[?, ?, ?, 3]", card.rendering.canvas
    return f"""
        depth = Shape <start = 3> (pixels)
        three = Constant <value_ints = [3]> ()
        is_rgb = Equal (depth, three)
        rgb = If (is_rgb) <
            then_branch = as_given () => ({image} same) {{ same = Identity (pixels) }},
            else_branch = converted () => ({image} other) {{
                has_alpha = Greater (depth, three)
                other = If (has_alpha) <
                    then_branch = rgba () => ({image} laid) {{ {_on_canvas(canvas)} }},
                    else_branch = band () => ({image} grey) {{ {_raw_band(card)} }}
                >
            }}
        >
    """


def _as_stored(short_side: int | None) -> str:
    if short_side is None:
        return "stored = Identity (planes) stored_sides = Identity (sides)"
    return f"""
        short_side = Constant <value = double {{{short_side}}}> ()
        aspect = Constant <value = double {{{LONGEST_ASPECT}}}> ()
        one_pixel = Constant <value = double {{1}}> ()
        shortest = ReduceMin (sides)
        longest = ReduceMax (sides)
        longest_part = Div (longest, aspect)
        measured = Max (shortest, longest_part, short_side)
        scale = Div (short_side, measured)
        scaled = Mul (sides, scale)
        rounded = Round (scaled)
        stored_sides = Max (rounded, one_pixel)
        stored_size = Cast <to = {onnx.TensorProto.INT64}> (stored_sides)
        {_resize("stored", "planes", "stored_size", _SHRINK)}
    """


def _evaluation_view(card: ModelCard) -> str:
    height, width = size = card.image.size
    if card.image.eval_crop != "crop_resize":
        resized = resized_for_crop(size, card.image.eval_crop)
        top, left = (resized[0] - height) // 2, (resized[1] - width) // 2
        return f"""
            {_pair("larger", resized)} {_pair("start", (top, left))}
            {_pair("end", (top + height, left + width))}
            {_resize("whole", "stored", "larger", _BICUBIC)}
            cropped = Slice (whole, start, end, axes)
        """
    return f"""
        {_pair("size", size)} {_pair("ones", (1, 1))} {_pair("twos", (2, 2))}
        target = Constant <value = double[2] {{{height}, {width}}}> ()
        with_margin = Constant <value = double[2] {{{height + MARGIN}, {width + MARGIN}}}> ()
        slack = Constant <value = double {{0.001}}> ()
        one = Constant <value = double {{1}}> ()
        ratios = Div (stored_sides, with_margin)
        ratio = ReduceMin (ratios)
        exact = Mul (target, ratio)
        raised = Add (exact, slack)
        at_least_one = Max (raised, one)
        window = Cast <to = {onnx.TensorProto.INT64}> (at_least_one)
        available = Cast <to = {onnx.TensorProto.INT64}> (stored_sides)
        spare = Sub (available, window)
        spare_and_one = Add (spare, ones)
        start = Div (spare_and_one, twos)
        end = Add (start, window)
        centre = Slice (stored, start, end, axes)
        {_resize("cropped", "centre", "size", _BICUBIC)}
    """


def graph_for(card: ModelCard) -> onnx.GraphProto:
    """Each colour is resized as an image of its own, the one form that every runtime takes."""
    height, width = card.image.size
    return onnx.parser.parse_graph(f"""
        resizing (float[batch, height, width, channels] pixels)
            => (float[batch, {height}, {width}, 3] {OUTPUT})
        {{
            {_pair("axes", (2, 3))} {_pair("one_colour", (-1, 1))}
            black = Constant <value_float = 0.0> ()
            white = Constant <value_float = 255.0> ()
            {_as_rgb(card)}
            colours = Transpose <perm = [0, 3, 1, 2]> (rgb)
            trailing = Shape <start = 2> (colours)
            as_planes = Concat <axis = 0> (one_colour, trailing)
            planes = Reshape (colours, as_planes)
            leading = Shape <end = 2> (planes)
            sides = Cast <to = {onnx.TensorProto.DOUBLE}> (trailing)
            {_as_stored(card.short_side)}
            {_evaluation_view(card)}
            as_colours = Constant <value_ints = [-1, 3, {height}, {width}]> ()
            joined = Reshape (cropped, as_colours)
            {OUTPUT} = Transpose <perm = [0, 2, 3, 1]> (joined)
        }}
    """)
