"""The report page in a browser, on the gallery of every block and figure."""

import subprocess

import pytest

# The rightmost and the topmost pixel of a colour on a canvas, as shares of its size.
FIND = """(canvas, colour) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    for (let i = 0; i < data.length; i += 4)
        if (data[i + 3] > 200 && colour.every((part, k) => Math.abs(data[i + k] - part) < 6))
            return [(i / 4) % width / width, Math.floor(i / 4 / width) / height];
}"""


@pytest.fixture(scope="module")
def gallery(binary, tmp_path_factory):
    example = binary.parent / "examples" / "gallery"
    if not example.exists():
        pytest.skip("the gallery is not built: cargo build --examples")
    path = tmp_path_factory.mktemp("page") / "gallery.html"
    path.write_bytes(subprocess.run([example], capture_output=True, check=True).stdout)
    return path


def test_markup_in_the_data_stays_text(gallery, open_report):
    page = open_report(gallery)
    assert page.locator("img").count() == 0
    for place in ["footer pre", "dd", "td", "h3", ".legend button"]:
        assert page.locator(place, has_text="</script><!--<img src=x").count() == 1


def test_one_peak_in_a_million_samples_is_drawn_and_can_be_zoomed_to(gallery, open_report):
    assert gallery.stat().st_size < 4e6
    page = open_report(gallery)
    plot = page.locator(".plot").first
    across, down = plot.locator("canvas").evaluate(FIND, [0x1F, 0x6F, 0xB5])
    assert 0.14 < across < 0.19 and down < 0.15

    plot.scroll_into_view_if_needed()
    box = plot.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 0.1234 * box["width"], box["y"] + 12)
    assert "t: 21\nsample: 123,457" in plot.locator(".tip").inner_text()

    page.mouse.move(box["x"] + 0.05 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.15 * box["width"], box["y"] + 50, steps=2)
    page.mouse.up()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert 0.68 < plot.locator("canvas").evaluate(FIND, [0x1F, 0x6F, 0xB5])[0] < 0.78
