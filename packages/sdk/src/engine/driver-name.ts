/** The name by which Kubernetes knows a back end's driver: in a PersistentVolume, and as a StorageClass's provisioner. */
export function driverName(backend: string, frontEnd: 'csi' | 'flex' = 'csi'): string {
  return frontEnd === 'csi' ? `${backend}.hawser.dev` : `hawser.dev/${backend}`;
}
