sed -i.old 's/timeout: Seconds = 600/timeout: Seconds = 900/' ci_evals/config/experiments.py
echo experiments.py
