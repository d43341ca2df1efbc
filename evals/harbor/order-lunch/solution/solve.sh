#!/bin/sh
lunch order d5 Noor
