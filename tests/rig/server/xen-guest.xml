<domain type='xen'>
  <name>@NAME@</name>
  <metadata><agent:console xmlns:agent='urn:biocloud:agent'/></metadata>
  <memory unit='MiB'>384</memory>
  <vcpu>1</vcpu>
  <!-- A guest spins while it waits for dom0, which has the other CPU. A cpuset on <vcpu> has no effect here. -->
  <cputune><vcpupin vcpu='0' cpuset='1'/></cputune>
  <os>
    <type arch='x86_64'>xen</type>
    <kernel>/tmp/vmlinux</kernel>
    <initrd>/tmp/guest.cpio</initrd>
    <cmdline>console=hvc0 mitigations=off cryptomgr.notests quiet address=10.0.2.2@NUMBER@</cmdline>
  </os>
  <features><xen><e820_host state='on'/><passthrough state='on'/></xen></features>
  <devices>
    <console type='pty'><target type='xen' port='0'/></console>
    <interface type='bridge'><source bridge='guests'/></interface>
  </devices>
</domain>
