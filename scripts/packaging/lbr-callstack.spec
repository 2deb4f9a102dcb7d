# SPDX-License-Identifier: GPL-2.0
Name:           lbr-callstack
Version:        @VERSION@
Release:        1%{?dist}
Summary:        User call stacks without frame pointers
License:        GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64
BuildRequires:  gcc
BuildRequires:  make

%description
A kernel module that gives "perf record -g" and BPF tools the call stacks of
programs built without frame pointers, and its status tool.

%package dkms
Summary:        User call stacks without frame pointers (DKMS module)
BuildArch:      noarch
Requires:       dkms
Requires(posttrans): dkms
Requires(preun): dkms
Recommends:     lbrctl = %{version}-%{release}

%description dkms
A kernel module that gives "perf record -g" and BPF tools the call stacks of
programs built without frame pointers, from the programs' unwind tables, their
machine code and, on Intel processors, the Last Branch Record.

DKMS builds it for each installed kernel whose headers are present.

%package -n lbrctl
Summary:        Status tool for the lbr_callstack kernel module
Recommends:     %{name}-dkms = %{version}-%{release}

%description -n lbrctl
"lbrctl status" tells whether the module works and, if not, what to do.
"lbrctl run" runs a profiler, and tells how many of its stacks were complete.

%prep
%autosetup

%build
%set_build_flags
%make_build tools CFLAGS="$CFLAGS -fPIE" LDFLAGS="$LDFLAGS -pie"

%install
make install-tools dkms-source DESTDIR=%{buildroot} PREFIX=%{_prefix}
# Debian's rpmbuild fails to.
gzip -9n %{buildroot}%{_mandir}/man8/lbrctl.8

%check
tools/lbrctl --version | grep -Fx 'lbrctl %{version}'

# This runs after an older package's preun, which would remove a module of the same version.
# A kernel that the module does not build for must not fail the transaction.
%posttrans dkms
for headers in /lib/modules/*/build; do
    [ -d "$headers" ] || continue
    dkms install %{name}/%{version} -k "$(basename "$(dirname "$headers")")" || :
done

%preun dkms
dkms remove %{name}/%{version} --all || :

%files dkms
%license COPYING
%doc README Documentation/*
%{_usrsrc}/%{name}-%{version}/

%files -n lbrctl
%license COPYING
%doc Documentation/lbrctl.rst
%{_bindir}/lbrctl
%{_mandir}/man8/lbrctl.8*

%changelog
* @DATE@ The maintainers of lbr_callstack <maintainers@lbr-callstack.invalid> - @VERSION@-1
- Release @VERSION@
