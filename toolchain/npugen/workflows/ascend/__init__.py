"""Exchange of operator signatures and tables with Huawei Ascend's tools."""
