project(
  'momfit', 'c', 'cpp', 'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.13',
  default_options: [
    'buildtype=release', 'b_ndebug=if-release', 'c_std=c11', 'cpp_std=c++17',
    # The stable ABI slows every small fit, so it is built only on request.
    'python.allow_limited_api=false',
  ],
)

py = import('python').find_installation(pure: false)

subdir('csrc')
subdir('src/momfit/_kernels')

caches = run_command(
  py, '-c', 'import glob; print(*glob.glob("**/__pycache__", root_dir="src/momfit", recursive=1))',
  check: true,
).stdout().split()
install_subdir(
  'src/momfit', install_dir: py.get_install_dir(),
  exclude_directories: ['_kernels'] + caches,
)
