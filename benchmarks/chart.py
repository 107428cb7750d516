"""The README's chart: each runtime's latency on each model, as bars in SVG."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

RUNTIMES = {
    "tilewright": ("Tilewright", "#0b6bcb"),
    "openvino": ("OpenVINO", "#8c959f"),
    "onnxruntime": ("ONNX Runtime", "#c3cad1"),
}
WIDTH, MARGIN, BAR_LEFT, LONGEST_BAR = 720, 16, 120, 340
BAR, GAP = 15, 11


def draw(report: dict) -> str:
    """Takes what `cpu.py --json` prints. Each model has its own scale, on which its slowest bar is full."""
    height = 62 + len(report["cases"]) * (len(RUNTIMES) * BAR + GAP)
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {height}"})
    svg.attrib |= {"width": str(WIDTH), "font-family": "sans-serif", "font-size": "12", "fill": "#1f2328"}

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, named).text = text

    add("rect", width=WIDTH, height=height, rx=6, fill="white")
    add("text", "Median latency in f32, untuned: shorter is faster", x=MARGIN, y=24, font_weight="bold")
    machine = "{threads} threads of {processor}, {vector_bits}-bit vectors".format_map(report["hardware"])
    add("text", machine, x=MARGIN, y=41, fill="#59636e")
    top = 54
    for row in report["cases"]:
        times = row["median_ms"]
        add("text", row["case"], x=MARGIN, y=top + 2 * BAR - 4, font_weight="bold")
        for runtime, (name, colour) in RUNTIMES.items():
            length = round(LONGEST_BAR * times[runtime] / max(times.values()))
            label = f"{name} {times[runtime]:.1f} ms"
            if runtime != "tilewright":
                label += f" ({times[runtime] / times['tilewright']:.2f} times)"
            add("rect", x=BAR_LEFT, y=top, width=length, height=BAR - 2, fill=colour)
            add("text", label, x=BAR_LEFT + length + 6, y=top + BAR - 4)
            top += BAR
        top += GAP
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"
