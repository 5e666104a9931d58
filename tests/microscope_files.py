"""Small CZI, LIF and LSM files, laid out as the microscopes write them."""

import struct

import imagecodecs
import numpy as np
import tifffile


def _segment(name, content):
    content += bytes(-len(content) % 32)
    return struct.pack("<16sqq", name, len(content), len(content)) + content


def _encoded(pixels, compression):
    if compression == 4:
        return imagecodecs.jpegxr_encode(pixels, level=1.0)
    content = np.ascontiguousarray(pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes()
    if compression == 6:
        split = np.frombuffer(content, np.uint8).reshape(-1, pixels.itemsize).T.tobytes()
        return bytes([3, 1, pixels.itemsize == 2]) + imagecodecs.zstd_encode(split)
    return {0: bytes, 2: imagecodecs.lzw_encode, 5: imagecodecs.zstd_encode}[compression](content)


def czi(path, blocks, xml="", compression=0):
    """`blocks` are pairs of a plane and its indices. The index `scale` makes a pyramid's block."""
    body, entries, start = b"", [], 32 + 512
    for pixels, indices in blocks:
        indices = {"X": 0, "Y": 0, **indices}
        scale, stored = indices.pop("scale", 1), dict(zip("YX", pixels.shape, strict=False))
        kind = {"uint8": 0, "uint16": 1}[pixels.dtype.name] + 3 * (pixels.ndim == 3)
        fields = (b"DV", kind, start + len(body), 0, compression, scale > 1, len(indices))
        entry = struct.pack("<2siqiiB5xi", *fields)
        for name, index in indices.items():
            size = stored[name] * scale if name in stored else 1
            entry += struct.pack("<4siifi", name.encode(), index, size, 0, stored.get(name, 1))
        content = _encoded(pixels, compression)
        sizes = struct.pack("<iiq", 0, 0, len(content))
        body += _segment(b"ZISRAWSUBBLOCK", sizes + entry.ljust(240, b"\0") + content)
        entries.append(entry)
    text = f"<ImageDocument><Metadata>{xml}</Metadata></ImageDocument>".encode()
    parts = [
        _segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)),
        _segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(text), 0) + text),
        _segment(b"ZISRAWATTDIR", bytes(256)),
    ]
    directory, metadata, attachments, _ = np.cumsum([start + len(body), *map(len, parts)])
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, directory, metadata, 0, attachments)
    path.write_bytes(_segment(b"ZISRAWFILE", header.ljust(512, b"\0")) + body + b"".join(parts))
    return path


def czi_scaling(**microns):
    items = (
        f'<Distance Id="{at}"><Value>{size}e-6</Value></Distance>' for at, size in microns.items()
    )
    return f"<Scaling><Items>{''.join(items)}</Items></Scaling>"


def lif(path, images):
    """`images` maps names to (pixels, axes, steps in metres or seconds, more XML).

    C is channels, S is blue, green and red, W is wavelength and M is tile.
    """
    ids, elements, blocks = dict(zip("XYZTWM", (1, 2, 3, 4, 5, 10), strict=True)), "", b""
    for number, (name, (pixels, axes, steps, more)) in enumerate(images.items()):
        strides, sizes = (dict(zip(axes, at, strict=True)) for at in (pixels.strides, pixels.shape))
        channel_axis = "S" if "S" in axes else "C"
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{3 - at if "S" in axes else 0}" '
            f'Resolution="{8 * pixels.itemsize}" LUTName="{("Cyan", "Red", "Glow")[at]}" '
            f'BytesInc="{at * strides.get(channel_axis, 0)}"/>'
            for at in range(sizes.get(channel_axis, 1))
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{ids[axis]}" NumberOfElements="{sizes[axis]}" '
            f'Origin="{5e-7 * (axis == "W")}" Length="{steps.get(axis, 0) * (sizes[axis] - 1)}" '
            f'Unit="{"s" if axis == "T" else "m"}" BytesInc="{strides[axis]}"/>'
            for axis in axes
            if axis in ids
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription>{more}</Image></Data>"
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="M{number}"/></Element>'
        )
        header = struct.pack("<IIBQBI", 0x70, 0, 0x2A, pixels.nbytes, 0x2A, 2)
        blocks += header + f"M{number}".encode("utf-16-le") + pixels.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    path.write_bytes(
        struct.pack("<IIBI", 0x70, 0, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks
    )
    return path


def lsm(path, pixels, names, colours, positions, compression=None):
    """`pixels` is PZCYX, with two channels of 16 bits. A thumbnail follows each page."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    info["MagicNumber"], info["StructureSize"], info["DimensionTime"] = 67127628, info.nbytes, 1
    for name, size in zip(("P", "Z", "Channels", "Y", "X"), pixels.shape, strict=True):
        info[f"Dimension{name}"] = size
    info["VoxelSizeZ"], info["VoxelSizeY"], info["VoxelSizeX"] = 2e-6, 5e-7, 5e-7
    with tifffile.TiffWriter(path) as tiff:
        tags = [(34412, "B", info.nbytes, info.tobytes(), True)]
        options = {"planarconfig": "separate", "metadata": None}
        for page in pixels.reshape(-1, *pixels.shape[2:]):
            tiff.write(
                page, photometric="minisblack", extratags=tags, compression=compression, **options
            )
            tiff.write(np.zeros((3, 4, 4), np.uint8), photometric="rgb", subfiletype=1, **options)
    # Zeiss stores the bits of two samples at an offset, although they would fit in their tag.
    tag, end = struct.pack("<HHI", 258, 3, 2), path.stat().st_size
    bits = struct.pack("<HH", 16, 16)
    path.write_bytes(path.read_bytes().replace(tag + bits, tag + struct.pack("<I", end)) + bits)
    content, table = path.read_bytes(), b"".join(bytes([*colour, 0]) for colour in colours)
    texts = b"".join(struct.pack("<I", len(name) + 1) + name.encode() + b"\0" for name in names)
    layout = (24 + len(table + texts), len(names), len(names), 24, 24 + len(table), 0)
    channels, blank = struct.pack("<6I", *layout) + table + texts, info.tobytes()
    info["OffsetChannelColors"], info["OffsetPositions"] = len(content), len(content + channels)
    places = struct.pack("<I", len(positions)) + np.array(positions, "<f8").tobytes()
    path.write_bytes(content.replace(blank, info.tobytes()) + channels + places)
    return path
