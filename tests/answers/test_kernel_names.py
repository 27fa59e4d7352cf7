"""Kernels' names are shortened to what tells them apart."""

import random

import pytest

from distprof.reporters import tables
from distprof.reporters.kernel_names import short_names


def elementwise(functor, width=4):
    return (
        f"void at::native::vectorized_elementwise_kernel<{width}, {functor}, "
        f"at::detail::Array<char*, 2> >(int, {functor}, at::detail::Array<char*, 2>)"
    )


MULTIPLY = "at::native::AUnaryFunctor<float, float, float, at::native::MulFunctor<float> >"
COPY = (
    "at::native::(anonymous namespace)::direct_copy_kernel_cuda(at::TensorIteratorBase&, double)::"
    "{lambda()#3}::operator()() const::{lambda(c10::BFloat16)#1}"
)
TENSILE = "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_UserArgs_MT32x32x256_MI16x16x1_SN_LDSB1_AFC1_NTA{}_WS64"
SHORT = {
    elementwise(MULTIPLY): "vectorized_elementwise_kernel<MulFunctor, float>",
    elementwise(COPY): "vectorized_elementwise_kernel<direct_copy_kernel_cuda, BFloat16>",
    "std::enable_if<(((8)>(0)))&&vllm::_convert<c10::Half>::exists, void>::type "
    "vllm::rms_norm_kernel<c10::Half, 8>(c10::Half*, long)": "vllm::rms_norm_kernel<Half, 8>",
    "void cutlass::Kernel<cutlass_80_sgemm_128x32_nn>(cutlass_80_sgemm_128x32_nn::Params)": (
        "cutlass::Kernel<cutlass_80_sgemm_128x32_nn>"
    ),
    "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)": (
        "ncclDevKernel_AllGather_RING_LL"
    ),
    "_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdIDF16bLNS_9FusedEnumE1EEEEEvv": (
        "ck_tile::kentry<Rmsnorm2dFwd, FusedEnum, bfloat16>"
    ),
    "_Z9addKernelPfS_i": "addKernel",
    TENSILE.format(0): "Cijk_Alik_Bljk_BBS_BH…MT32x32x256…",
    "triton_red_fused" + "_native_layer_norm" * 5 + "_12": (
        "triton_red_fused_native_layer_norm_native_layer_norm…12"
    ),
}


@pytest.mark.parametrize("name", SHORT, ids=range(len(SHORT)))
def test_a_name_keeps_what_the_kernel_computes(name):
    assert short_names([name]) == {name: SHORT[name]}


def test_other_names_are_left_alone():
    names = [
        "aten::mm",
        "gemm<float>",
        "Memcpy HtoD (Pageable -> Device)",
        "ampere_sgemm_128x64_nn",
    ]
    names += [
        "main.<locals>.<lambda> (train.py:3)",
        "train.py(3): main",
        "generation_1(1)_x(2)",
        "",
    ]
    names += ["load(batch)"]
    assert short_names(names) == {name: name for name in names}


def test_alike_kernels_say_where_they_differ():
    names = [elementwise(MULTIPLY, 2), elementwise(MULTIPLY, 4), *map(TENSILE.format, (0, 4))]
    short = short_names(names)
    assert [short[name].rpartition(" ")[2] for name in names] == ["[2]", "[4]", "[NTA0]", "[NTA4]"]


def test_no_two_names_get_the_same_text_however_damaged():
    chance = random.Random(0)
    names = {
        "f",
        "void f(int)",
        "void f(int*)",
        "void f(int**)",
        "f #2",
        "void ",
        "_Z9",
        "void f" + "<(" * 50_000,
    }
    for name in [*SHORT, *SHORT.values()] * 40:
        start = chance.randrange(len(name))
        names |= {name, name[:start], name[:start] + name[start + chance.randrange(9) :]}
    short = short_names(names)
    assert set(short) == names and len(set(short.values())) == len(names)
    assert short == short_names(sorted(names, reverse=True))


def test_the_terminal_says_when_it_cuts_a_name():
    assert tables.lines_of(["self", ""], [["1 ms", "x" * 5000]])[-1].endswith("x…")
