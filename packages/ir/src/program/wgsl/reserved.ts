import { BUILTINS } from "../builtins/index.js";
import { ATOMICS, IDS } from "../program.js";

const KEYWORDS = `alias break case const const_assert continue continuing default diagnostic discard else enable false fn
  for if let loop override requires return struct switch true var while`;

const RESERVED_WORDS = `NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
  binding_array cast catch class co_await co_return co_yield coherent column_major common compile compile_fragment
  concept const_cast consteval constexpr constinit crate debugger decltype delete demote demote_to_helper do
  dynamic_cast enum explicit export extends extern external fallthrough filter final finally friend from fxgroup get goto
  groupshared highp impl implements import inline instanceof interface layout lowp macro macro_rules match mediump meta
  mod module move mut mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent noperspective
  null nullptr of operator package packoffset partition pass patch pixelfragment precise precision premerge priv
  protected pub public readonly ref regardless register reinterpret_cast require resource restrict self set shared sizeof
  smooth snorm static static_assert static_cast std subroutine super target template this thread_local throw trait try
  type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual volatile wgsl where
  with writeonly yield`;

/** Predeclared names that printed code uses, and that a declaration would therefore shadow. */
const PREDECLARED = `main array atomic bool u32 i32 f32 f16 u8 i8 storage uniform workgroup read read_write atomicLoad
  atomicStore workgroupBarrier storageBarrier workgroupUniformLoad subgroupMatrixLoad subgroupMatrixStore row_major
  col_major subgroup_matrix_left subgroup_matrix_right subgroup_matrix_result
  vec2 vec2u vec2i vec2f vec2h vec3 vec3u vec3i vec3f vec3h vec4 vec4u vec4i vec4f vec4h`;

export const RESERVED: ReadonlySet<string> = new Set([
  ...`${KEYWORDS} ${RESERVED_WORDS} ${PREDECLARED}`.split(/\s+/),
  ...Object.entries(BUILTINS).flatMap(([name, builtin]) => (builtin.symbol ? [] : [name])),
  ...Object.keys(ATOMICS),
  ...Object.keys(IDS),
]);
