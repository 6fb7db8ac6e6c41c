"""HSNet (Min, Kang and Cho, ICCV 2021): VAT's parent, and the usual baseline."""
