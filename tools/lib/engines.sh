# shellcheck shell=bash
# The environment in which the plug-ins meet their engines. Needs base.sh and build.sh.

ENGINES=$CACHE/engines
ENGINE_TESTS=tests/python/engines
ENGINE_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# PyPI has only the CUDA build of the PyTorch that vLLM wants.
ENGINE_CONDA_PACKAGES=(python=3.11 'pytorch=2.13.0=cpu_mkl*' 'torchvision=*=cpu*' libnuma uv)

# vLLM's wheel is a CUDA build, which runs on a CPU with the stand-ins for its kernels.
ENGINE_SETTINGS=("PYTHONPATH=$PWD/$ENGINE_TESTS/stand_ins:$PWD/python/examples"
	"TENSORFS_BIN=$ENGINES/bin/tensorfs" VLLM_TARGET_DEVICE=cpu TRITON_INTERPRET=1
	CUDA_VISIBLE_DEVICES= VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_CPU_CI_ENV=1 OMP_NUM_THREADS=1
	VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1 DO_NOT_TRACK=1
	VLLM_NO_USAGE_STATS=1 LMCACHE_TRACK_USAGE=false)

engine_pip() {
	quietly "$ENGINES/bin/uv" pip install --python "$ENGINES/bin/python" "$@"
}

# Does nothing if it was last made from the same lists.
provide_engines() {
	local wanted
	wanted=$(echo "${ENGINE_CONDA_PACKAGES[*]}" && cat "$ENGINE_TESTS"/*.txt)
	[[ $(cat "$ENGINES/made-from" 2>/dev/null) != "$wanted" ]] || return 0
	echo "Fetching the engines into $ENGINES"
	rm -rf "$ENGINES"
	quietly micromamba create --yes --prefix "$ENGINES" --override-channels --channel conda-forge \
		"${ENGINE_CONDA_PACKAGES[@]}" &&
		engine_pip --requirement "$ENGINE_TESTS/requirements.txt" &&
		engine_pip --no-deps --requirement "$ENGINE_TESTS/engines.txt" &&
		echo "$wanted" >"$ENGINES/made-from"
}

provide_engine_model() {
	quietly "$ENGINES/bin/hf" download "$ENGINE_MODEL" --include '*.json' --include model.safetensors
}

# install_plugins WHEEL_FOLDER: the engines find them by the wheel's entry points.
install_plugins() {
	engine_pip --no-deps --reinstall "$1"/*.whl
}

# engine_python ARGUMENT...: with no way out, since some engines call home.
engine_python() {
	env "${ENGINE_SETTINGS[@]}" unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$@"' sh "$ENGINES/bin/python" "$@"
}
