{{- if .Values.provisioningRequests.installDefinition }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
  annotations:
    # Removing it would delete every request, and Kueue's watch with them.
    helm.sh/resource-policy: keep
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: ProvisioningRequest
    listKind: ProvisioningRequestList
    plural: provisioningrequests
    singular: provisioningrequest
    shortNames: [provreq, provreqs]
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Provisioned, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: Room for a set of pods, asked for before the pods are made.
        required: [spec]
        properties:
          spec:
            type: object
            required: [podSets, provisioningClassName]
            x-kubernetes-validations: [{rule: self == oldSelf, message: the spec cannot be changed}]
            properties:
              provisioningClassName: {type: string, maxLength: 253}
              parameters: {type: object, maxProperties: 100, additionalProperties: {type: string, maxLength: 255}}
              podSets:
                type: array
                minItems: 1
                maxItems: 32
                items:
                  type: object
                  required: [count, podTemplateRef]
                  properties:
                    count: {type: integer, format: int32, minimum: 1}
                    podTemplateRef: {type: object, properties: {name: {type: string, maxLength: 253}}}
          status:
            type: object
            properties:
              provisioningClassDetails:
                type: object
                maxProperties: 64
                additionalProperties: {type: string, maxLength: 32768}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string, minLength: 1}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
{{- end }}
