from fewshot_jax.commands.fit import collectives, summary

HLO = """
  %all-reduce.1 = (f32[4]{0:T(128)S(1)}, /*index=1*/bf16[3,8]{1,0:T(8,128)(2,1)}, f32[]{:T(128)}) all-reduce(%a, %b, %c), to_apply=%add
  %get-tuple-element.2 = f32[4]{0} get-tuple-element(%all-reduce.1), index=0
  %start = (pred[2,512]{1,0}, pred[2,512]{1,0}, u32[]{:S(2)}) collective-permute-start(%d), source_target_pairs={{1,0}}
  %done = pred[2,512]{1,0} collective-permute-done(%start)
  ROOT %all-gather.3 = s32[16,2]{1,0} all-gather(%e), dimensions={0}
"""  # noqa: E501


def test_each_collective_is_found_once_with_its_arrays():
    assert collectives.find(HLO) == [
        ("all-reduce", (("f32", (4,)), ("bf16", (3, 8)), ("f32", ()))),
        ("collective-permute", (("pred", (2, 512)),)),
        ("all-gather", (("s32", (16, 2)),)),
    ]


def test_traffic_is_summed_by_kind():
    assert summary.traffic(collectives.find(HLO * 2)) == [
        ("Collectives", "6"),
        ("  all-gather", "2, of 256 B in all; largest s32[16,2]"),
        ("  all-reduce", "2, of 136 B in all; largest bf16[3,8]"),
        ("  collective-permute", "2, of 2.00 KiB in all; largest pred[2,512]"),
    ]
