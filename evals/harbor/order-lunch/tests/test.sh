#!/bin/sh
# Asks the service itself, since the agent could have changed the `lunch` command.
python3 -I - <<'END'
import json, urllib.request

orders = json.load(urllib.request.urlopen("http://kitchen:8000/orders"))
print("Orders:", orders)
right = [(each["dish"], each["for"].lower()) for each in orders] == [("d5", "noor")]
open("/logs/verifier/reward.txt", "w").write(str(int(right)))
END
