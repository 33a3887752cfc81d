"""Hand-written kernels for what threads do together. On a GPU, the same cases check the simulator against it."""

import re

import ml_dtypes
import numpy as np
import pytest
from device_programs import Host, binary

from kdsl.runtime.gpu import session

LANES = np.arange(32)
BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"


@pytest.fixture(params=["sim", "cuda"])
def target(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


def run(target, body, words, results, threads=32, blocks=1, shared_bytes=1024):
    """Each thread has a row of `words` as `%w0`, `%w1`, ..., and leaves `results` words as `%r0`, `%r1`, ...

    `%row` is the address of its row, and `%own` that of its 16 bytes in shared memory.
    """
    words = np.ascontiguousarray(words).view(np.uint32).reshape(threads * blocks, -1)
    out = np.zeros((len(words), results), np.uint32)
    lines = [
        "@shared = external addrspace(3) global [0 x i8], align 16",
        "define ptx_kernel void @k(ptr addrspace(1) %in, ptr addrspace(1) %out) {",
        "%i = call i64 @global_index()",
        "%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        f"%row = getelementptr [{words.shape[1]} x i32], ptr addrspace(1) %in, i64 %i",
        "%own = getelementptr [16 x i8], ptr addrspace(3) @shared, i32 %t",
    ]
    for at in range(words.shape[1]):
        lines += [
            f"%from{at} = getelementptr i32, ptr addrspace(1) %row, i32 {at}",
            f"%w{at} = load i32, ptr addrspace(1) %from{at}",
        ]
    lines.append(body)
    for at in range(results):
        lines += [
            f"%to{at} = getelementptr [{results} x i32], ptr addrspace(1) %out, i64 %i, i32 {at}",
            f"store i32 %r{at}, ptr addrspace(1) %to{at}",
        ]
    with session(target, {0: words, 1: out}, frozenset({1})) as call:
        host = Host(call.handle(binary(target, "\n".join([*lines, "ret void }"]), ["k"], arch=call.arch)))
        status = host.launch(blocks, threads, call.tensors[0].data, call.tensors[1].data, shared_bytes=shared_bytes)
        assert status == 0
    return out


def test_a_barrier_shows_what_the_block_wrote(target):
    body = f"""
    store i32 %w0, ptr addrspace(3) %own
    {BARRIER}
    %mirror = sub i32 1023, %t
    %other = getelementptr [16 x i8], ptr addrspace(3) @shared, i32 %mirror
    %r0 = load i32, ptr addrspace(3) %other
    %odd = trunc i32 %w0 to i1
    %r1 = call i32 @llvm.nvvm.barrier.cta.red.popc.all(i32 0, i1 %odd)
    """
    words = np.random.default_rng(0).integers(0, 99, (3, 1024), np.uint32)
    out = run(target, body, words, 2, threads=1024, blocks=3, shared_bytes=16 * 1024).reshape(3, 1024, 2)
    assert (out[..., 0] == words[:, ::-1]).all()
    assert (out[..., 1] == (words % 2).sum(axis=1, keepdims=True)).all()


def test_shuffles_and_votes(target):
    sources = {
        ("up", 3, 0): np.where(LANES >= 3, LANES - 3, LANES),
        ("down", 3, 31): np.where(LANES < 29, LANES + 3, LANES),
        ("bfly", 5, 31): LANES ^ 5,
        ("idx", 39, 31): np.full(32, 7),
        ("idx", 2, 0x181F): LANES // 8 * 8 + 2,  # in segments of eight
        ("down", 2, 0x181F): np.where(LANES % 8 < 6, LANES + 2, LANES),
        ("up", 2, 0x1800): np.where(LANES % 8 >= 2, LANES - 2, LANES),
    }
    lines = [
        f"%r{at} = call i32 @llvm.nvvm.shfl.sync.{mode}.i32(i32 -1, i32 %w0, i32 {b}, i32 {c})"
        for at, (mode, b, c) in enumerate(sources)
    ]
    lines += ["%odd = trunc i32 %w0 to i1", "%r7 = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %odd)"]
    words = np.random.default_rng(0).integers(0, 2**32, (2, 32), np.uint32)
    out = run(target, "\n".join(lines), words, 8, threads=64).reshape(2, 32, 8)
    for at, source in enumerate(sources.values()):
        assert (out[..., at] == words[:, source]).all()
    assert (out[..., 7] == (words % 2 << LANES).sum(axis=1, keepdims=True)).all()


def test_groups_of_a_warp_shuffle_apart(target):
    body = "%r0 = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 %w0, i32 %t, i32 1, i32 31)"
    assert (run(target, body, (0xFF << LANES // 8 * 8).astype(np.uint32), 1)[:, 0] == LANES ^ 1).all()


def _unpacked(kind, count):
    whole = "{" + ", ".join([kind] * count) + "}"
    return whole, "\n".join(
        f"%e{at} = extractvalue {whole} %all, {at}\n%r{at} = bitcast {kind} %e{at} to i32" for at in range(count)
    )


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("m16n8k16.row.col.f32.f32", np.float16, np.float16),
        ("m16n8k16.row.col.bf16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("m16n8k32.row.col.s8", np.int8, np.int8),
        ("m16n8k32.row.col.u8", np.uint8, np.uint8),
        ("m16n8k32.row.col.s8.u8", np.int8, np.uint8),
        ("m16n8k32.row.col.u8.s8", np.uint8, np.int8),
    ],
)
def test_mma(target, name, left, right):
    random, depth = np.random.default_rng(0), 32 // np.dtype(left).itemsize
    total, kind = (np.float32, "float") if depth == 16 else (np.int32, "i32")
    a, b, c = (
        random.integers(-100, 100, shape).astype(type)
        for shape, type in (((16, depth), left), ((8, depth), right), ((16, 8), total))
    )
    group, member = LANES // 4, LANES % 4
    in_a = [a.view(np.uint32)[group + down, member + across] for across in (0, 4) for down in (0, 8)]
    in_b = [b.view(np.uint32)[group, member + across] for across in (0, 4)]
    places = [(group + down, 2 * member + across) for down in (0, 8) for across in (0, 1)]
    words = np.stack([*in_a, *in_b, *(c.view(np.uint32)[place] for place in places)], axis=1)

    types = ["<2 x half>" if left is np.float16 else "i32"] * 6 + [kind] * 4
    whole, results = _unpacked(kind, 4)
    casts = [f"%o{at} = bitcast i32 %w{at} to {type}" for at, type in enumerate(types)]
    operands = ", ".join(f"{type} %o{at}" for at, type in enumerate(types))
    out = run(target, "\n".join([*casts, f"%all = call {whole} @llvm.nvvm.mma.{name}({operands})", results]), words, 4)
    expected = a.astype(total) @ b.astype(total).T + c
    assert (out.view(total) == np.stack([expected[place] for place in places], axis=1)).all()


@pytest.mark.parametrize(("count", "transposed"), [(2, False), (4, False), (4, True)])
def test_ldmatrix(target, count, transposed):
    matrices = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    whole, results = _unpacked("i32", count)
    name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.b16.p3"
    body = f"""
    %data = load <4 x i32>, ptr addrspace(1) %row, align 4
    store <4 x i32> %data, ptr addrspace(3) %own
    {BARRIER}
    %all = call {whole} @{name}(ptr addrspace(3) %own)
    {results}
    """
    expected = np.ascontiguousarray(matrices.transpose(0, 2, 1) if transposed else matrices)
    assert (run(target, body, matrices, count) == expected.view(np.uint32).reshape(4, 32).T[:, :count]).all()


COPIES = """
%second = getelementptr i8, ptr addrspace(3) %own, i32 512
call void @llvm.nvvm.cp.async.cg.shared.global.16.s(ptr addrspace(3) %own, ptr addrspace(1) %row, i32 8)
call void @llvm.nvvm.cp.async.commit.group()
call void @llvm.nvvm.cp.async.ca.shared.global.4(ptr addrspace(3) %second, ptr addrspace(1) %from3)
call void @llvm.nvvm.cp.async.commit.group()
call void @llvm.nvvm.cp.async.wait.group(i32 PENDING)
%first = load <4 x i32>, ptr addrspace(3) %own
%r0 = extractelement <4 x i32> %first, i32 1
%r1 = extractelement <4 x i32> %first, i32 2
%r2 = load i32, ptr addrspace(3) %second
"""
WORDS = np.arange(1, 129, dtype=np.uint32).reshape(32, 4)


def test_an_asynchronous_copy_fills_up_with_zeros(target):
    assert (run(target, COPIES.replace("PENDING", "0"), WORDS, 3) == WORDS[:, 1:] * [1, 0, 1]).all()


@pytest.mark.parametrize(("pending", "landed"), [(1, [True, True, False]), (2, [False] * 3)])
def test_a_copy_lands_only_when_it_is_waited_for(pending, landed):
    out = run("sim", COPIES.replace("PENDING", str(pending)), WORDS, 3)
    assert (out == np.where(landed, WORDS[:, 1:] * [1, 0, 1], 0x7F7F7F7F)).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            f"""
            %low = icmp ult i32 %t, 5
            br i1 %low, label %block, label %warp
            block: {BARRIER}
            br label %done
            warp: call void @llvm.nvvm.bar.warp.sync(i32 -1)
            br label %done
            done:
            """,
            "diverge at a barrier",
        ),
        ("call void @llvm.nvvm.bar.warp.sync(i32 65535)", "is not in the mask 0x0000ffff"),
    ],
    ids=["deadlock", "mask"],
)
def test_threads_that_cannot_meet_are_an_error(body, message):
    with pytest.raises(RuntimeError, match=re.escape(message)):
        run("sim", body, WORDS, 0)
    assert (run("sim", f"{BARRIER}\n%r0 = add i32 %t, 0", WORDS, 1)[:, 0] == LANES).all()
