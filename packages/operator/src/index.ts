// eslint-disable-next-line @typescript-eslint/no-deprecated
export { startFailover, startVolumeControllers } from './deprecated.js';
export { runOperator, type OperatorOptions } from './operator.js';
export type {
  /** @deprecated Import it from `@hawser/kube-controllers`. */
  FailoverOptions,
  /** @deprecated Import it from `@hawser/kube-controllers`. */
  Recycler,
  /** @deprecated Import it from `@hawser/kube-controllers`. */
  VolumeControllerOptions,
} from '@hawser/kube-controllers';
