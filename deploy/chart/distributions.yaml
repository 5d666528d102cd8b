# For each value of `distribution`, the operator's settings that differ from its defaults, as its variables.
k3s: {}
k0s:
  HAWSER_KUBELET_DIR: /var/lib/k0s/kubelet
  HAWSER_FLEX_DIR: /usr/libexec/k0s/kubelet-plugins/volume/exec
microk8s:
  HAWSER_KUBELET_DIR: /var/snap/microk8s/common/var/lib/kubelet
rke2:
  HAWSER_FLEX_DIR: /var/lib/kubelet/volumeplugins
talos:
  HAWSER_MODULES_DIR: /usr/lib/modules
gke:
  HAWSER_FLEX_DIR: /home/kubernetes/flexvolume
openshift:
  HAWSER_CONTROLLER_USER: none
  HAWSER_FLEX_DIR: /etc/kubernetes/kubelet-plugins/volume/exec
