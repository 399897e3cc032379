numpy_folder = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

cython_args = [
  '-X', 'language_level=3,cdivision=True,cpow=True,wraparound=False,auto_pickle=False',
  '-X', 'binding=False',
]
kernel_args = [
  '-I' + numpy_folder, '-DNPY_NO_DEPRECATED_API=NPY_2_5_API_VERSION',
] + meson.get_compiler('c').get_supported_arguments('-ffp-contract=off', '-fno-math-errno')

fs = import('fs')
modules = [
  # Data and arithmetic
  'tasks', 'rows', 'machine', 'algebra', 'triangle', 'order', 'sorting',
  # Solvers
  'solver', 'passes', 'lanes', 'queue', 'gauss_newton', 'differences', 'callback', 'moves', 'descent',
  # Starts
  'search', 'heats', 'waves', 'symmetry', 'adequacy',
  # MOM
  'partition', 'groups', 'mom',
  # MM
  'robust_scale', 'sample', 'shapes', 'noise', 'subsets', 'leverage', 'mm',
  # Inference
  'errors', 'signs', 'likelihood',
]
foreach name : modules
  py.extension_module(
    name, name + '.pyx',
    c_args: kernel_args,
    cython_args: cython_args,
    dependencies: name == 'machine' ? [machine] : [],
    include_directories: machine_header,
    limited_api: '3.15',
    subdir: 'momfit/_kernels',
    install: true,
  )
  if fs.exists(name + '.pyi')
    py.install_sources(name + '.pyi', subdir: 'momfit/_kernels')
  endif
endforeach
py.install_sources('__init__.py', subdir: 'momfit/_kernels')
