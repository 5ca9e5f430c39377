"""The results as a Markdown table and as a chart."""

HEADER = (
    "| Work | jaxreg | Fastest peer | Ratio | Compile | Extra memory | Of the limit |\n"
    "|---|--:|---|--:|--:|--:|--:|"
)


def share_of_limit(result, limits):
    """The least time that the measured bandwidth and matmul rate allow, over our time."""
    floor = max(
        result["bytes_read"] / limits["bytes_per_s"],
        result["flops"] / limits.get(result["dtype"], limits["float32"]),
    )
    return floor / result["jaxreg"]["run_s"] or None


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def rounded(ratio):
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def table_line(result):
    ours, peer, ratio = result["jaxreg"], result["fastest_peer"], result["ratio"]
    share = result["share_of_limit"]
    cells = [
        result["title"],
        duration(ours["run_s"]),
        f"{peer}, {duration(result['peers'][peer]['run_s'])}" if peer else "",
        rounded(ratio) if ratio else "",
        f"{ours['compile_s']:.1f} s" if ours["compile_s"] else "",
        f"{ours['extra_memory_mb']:.0f} MB",
        f"{share:.0%}" if share and share >= 0.005 else "",
    ]
    return f"| {' | '.join(cells)} |"


def draw(report, path):
    from matplotlib.figure import Figure

    results = [result for result in report["results"] if result["ratio"]][::-1]
    figure = Figure(figsize=(8, 1.3 + 0.26 * len(results)), layout="constrained")
    axes = figure.subplots()
    titles, ratios = [r["title"] for r in results], [r["ratio"] for r in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    lengths = [ratio - 1 for ratio in ratios]
    axes.barh(range(len(titles)), lengths, left=1, color=colours, tick_label=titles)
    for place, ratio in enumerate(ratios):
        at = max(ratio, 1), place
        axes.annotate(rounded(ratio), at, (4, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", xlabel="The fastest peer's time over jaxreg's", ymargin=0.01, xmargin=0.1
    )
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"{report['device']}, jax {report['versions']['jax']}", fontsize="medium")
    figure.savefig(path, dpi=110)
