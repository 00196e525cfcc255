#!/usr/bin/env bash
# Creates a virtual environment for each peer, in the directory $1 (default: .peers).
set -euo pipefail
directory=${1:-.peers}
install_into() {
  local environment=$directory/$1
  shift
  python3 -m venv "$environment"
  "$environment/bin/pip" install -q "$@"
}

# pyKT's preparation fails under pandas 2.
install_into pykt torch==2.13.0 "pandas<2" "numpy<2" "scikit-learn<1.6" einops
install_into pykt --no-deps pykt-toolkit==0.0.38
# 1.4.1 is the compiled release; later ones are pure Python, so the comparison would be unfair.
install_into bkt "numpy<2" "scikit-learn<1.6" "pandas<2.3" requests wheel setuptools
install_into bkt pyBKT==1.4.1
install_into fm myfm==0.4.0 pandas scikit-learn
install_into deepctr torch==2.13.0 pandas scikit-learn tqdm
install_into deepctr --no-deps deepctr-torch==0.3.0
install_into irt girth==0.8.0 catsim==0.21.0
install_into fsrs fsrs-rs-python==0.9.3
