.DEFAULT_GOAL := help
.PHONY: help setup bench demo demo-down images lint package sim soak test upgrade-test
.NOTPARALLEL:

help: ## list these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: ## start a throwaway cluster, install Fissile, call a function in two tenants
	@dev/demo

demo-down: ## remove the demo's cluster
	@dev/cluster down

test: setup ## run every test; TESTS=filter picks cluster tests, KEEP=1 keeps their cluster
	. dev/env.sh && dev/cargo test --workspace
	/usr/bin/python3 -B -m unittest discover -s examples/python/tests -t examples/python
	$(MAKE) sim
	dev/cluster-test

sim: setup ## run random faults against a modelled cluster; SIM_SECONDS=60, FROM=first seed, SEED=one to replay
	@dev/sim

soak: setup ## call tenants while others churn and processes die; SEED=number, MINUTES=10, FISSILE_NODES=3
	@dev/soak

upgrade-test: setup ## install the last release, upgrade it to this checkout under load, and roll back
	@dev/upgrade-test

bench: ## measure release builds beside their baselines; PARTS="scheduler cold defaults deploys calls policies flood events brokers tenants portable"
	@dev/setup && dev/bench

package: setup ## build the chart, images and plugin into target/package; REGISTRY=host/path
	@dev/package

lint: setup ## check formatting and run every linter
	@dev/lint

images: setup ## build the images into target/images, with no Docker and no registry
	@dev/images

setup: ## install the tools that are missing
	@dev/setup
