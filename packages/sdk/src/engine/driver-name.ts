import { InvalidArgument } from '../errors.js';

/** The name by which Kubernetes knows a back end's driver: in a PersistentVolume, and as a StorageClass's provisioner. */
export function driverName(backend: string, frontEnd: 'csi' | 'flex' = 'csi'): string {
  return frontEnd === 'csi' ? `${backend}.hawser.dev` : `hawser.dev/${backend}`;
}

/** A DNS name, as Kubernetes asks of a CSIDriver, of no more than the 63 characters that CSI allows. */
export function checkDriverName(name: string): void {
  if (name.length <= 63 && name.split('.').every((part) => /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(part))) return;
  throw new InvalidArgument(
    `"${name}" cannot name a driver. Use a lower-case DNS name of up to 63 characters, such as csi.example.com.`,
  );
}
