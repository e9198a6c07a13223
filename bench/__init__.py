"""The scripts behind every published figure. Run them from the checkout: python -m bench.NAME"""
