# For gpuadmin.agent.link. settings_for_xen.py says why.
XEN_PATIENCE = {"SILENT_AFTER_SECONDS": 90, "REPLY_SECONDS": 60}
