# One of each thing that a schema can demand, and samples that meet and miss them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sluices.corpus.example.com}
spec:
  group: corpus.example.com
  scope: Namespaced
  names: {kind: Sluice, plural: sluices, shortNames: []}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}, scale: {specReplicasPath: .spec.range.high, statusReplicasPath: .status.replicas}}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-validations: [{rule: "!self.metadata.name.startsWith('x')"}]
        properties:
          metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
          status:
            type: object
            default: {observedGeneration: -1}
            properties: {observedGeneration: {type: integer}, phase: {type: string, default: Dry}}
          spec:
            type: object
            required: []
            x-kubernetes-validations:
            - {rule: "self.?low.orValue(0) <= self.?range.high.orValue(100)", fieldPath: .low, reason: FieldValueForbidden}
            - {rule: "!has(self.max__dash__age) || self.max__dash__age < duration('1h')", messageExpression: "'old: ' + self.__namespace__"}
            - {rule: "!has(self.range) || self.range.high != 13"}
            - {rule: "!has(self.gates) || size(self.zones) > 0"}
            properties:
              namespace: {type: string, default: here, nullable: false}
              low: {type: integer, multipleOf: 2, minimum: 0, exclusiveMinimum: true}
              range: {type: object, properties: {high: {type: integer}}}
              max-age: {type: string, format: duration}
              ratio: {type: number, maximum: 1.5, x-kubernetes-validations: [{rule: "self * 2.0 != 2.0"}]}
              class: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]}
              level: {type: integer, x-kubernetes-validations: [{rule: "self >= oldSelf.orValue(1)", optionalOldSelf: true}]}
              title: {type: string, x-kubernetes-validations: [{rule: "size(self) <= 3"}]}
              word: {type: string, pattern: '^[\w-.]+\d{2}[&&[]?\_?{$'}
              mode: {type: string, enum: [open, shut], nullable: true}
              port:
                x-kubernetes-int-or-string: true
                anyOf: [{type: integer}, {type: string}]
                x-kubernetes-validations: [{rule: "type(self) == string ? self.endsWith('%') : self > 0"}]
              link:
                type: string
                maxLength: 99
                x-kubernetes-validations: [{rule: "isURL(self) && url(self).getScheme() == 'https' && url(self).getPort() != '1'"}]
              size: {type: string, maxLength: 20, x-kubernetes-validations: [{rule: "isQuantity(self) && quantity(self).isLessThan(quantity('1Gi'))"}]}
              source:
                type: object
                properties: {git: {type: string}, oci: {type: string}, tag: {type: string}}
                oneOf: [{required: [git]}, {required: [oci]}]
                allOf: [{properties: {tag: {minLength: 2}}}]
                not: {required: [git, tag]}
              zones:
                type: array
                maxItems: 4
                x-kubernetes-list-type: set
                items: {type: string, maxLength: 9}
                x-kubernetes-validations: [{rule: self == oldSelf}, {rule: "self.all(i, zone, i == 0 || zone != 'first')"}]
              gates:
                type: array
                maxItems: 4
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                x-kubernetes-validations: [{rule: "self.exists(gate, gate.width > 1)"}]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, maxLength: 9}
                    width: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf}]}
              limits:
                type: object
                maxProperties: 3
                additionalProperties: {type: integer, x-kubernetes-validations: [{rule: self != 7}]}
                x-kubernetes-validations: [{rule: "self.transformList(key, it, it).sum() < 100 && self.transformMap(key, it, it + 1).all(key, key != 'no')"}]
              inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
              texts:
                type: object
                properties:
                  date: {type: string, format: date}
                  time: {type: string, format: date-time}
                  bytes: {type: string, format: byte}
                  uri: {type: string, format: uri}
                  ipv4: {type: string, format: ipv4}
                  ipv6: {type: string, format: ipv6}
                  cidr: {type: string, format: cidr}
                  host: {type: string, format: hostname}
                  email: {type: string, format: email}
                  mac: {type: string, format: mac}
                  uuid: {type: string, format: uuid}
                  count: {type: integer, format: uint32}
                  other: {type: string, format: unheard-of}
---
apiVersion: corpus.example.com/v1
kind: Sluice
metadata: {name: full}
spec:
  low: 2
  range: {high: 5}
  max-age: 90s
  ratio: 0.5
  class: a
  level: 3
  title: äöü
  word: "a-b.12&_{"
  mode: open
  port: 50%
  link: https://example.com:8443/a?b=c
  size: 10Mi
  source: {oci: a, tag: bc}
  zones: [first, second]
  gates: [{name: a}, {name: b, width: 2}]
  limits: {a.b: 1, c: 2}
  inner: {apiVersion: v1, kind: Thing, metadata: {name: a, creationTimestamp: null}, any: 1}
  texts:
    date: "2024-02-29"
    time: "2024-02-29T23:59:59.5+01:00"
    bytes: YQ==
    uri: /a/b
    ipv4: 10.0.0.1
    ipv6: "::1"
    cidr: 10.0.0.0/8
    host: a-b.example.com
    email: A <a@example.com>
    mac: "00:11:22:aa:bb:cc"
    uuid: 123e4567-e89b-12d3-a456-426614174000
    other: x
---
apiVersion: corpus.example.com/v1
kind: Sluice
metadata: {name: x-breaks-the-rules}
spec:
  low: 20
  range: {high: 13}
  max-age: 2h
  ratio: 1
  level: 0
  title: four
  port: 0
  link: https://example.com:1
  size: 2Gi
  zones: [second, first]
  gates: [{name: a, width: 1}]
  limits: {"no": 7}
---
apiVersion: corpus.example.com/v1
kind: Sluice
metadata: {name: breaks-the-schema-in-many-ways}
spec:
  low: 3
  ratio: 1.6
  word: "a١٢{"
  mode: null
  port: true
  source: {git: a, oci: b, tag: c}
  zones: [a, a, a]
  gates: [{name: a}, {name: a}, {}]
  limits: {a: 1, b: 1, c: 1, d: 1}
  inner: {kind: Thing}
  texts:
    date: "2023-02-29"
    time: "2024-01-01 00:00:00"
    bytes: YQ
    uri: a/b
    ipv4: "::1"
    ipv6: 10.0.0.1
    cidr: 10.0.0.0/33
    host: a_b
    email: a
    mac: "00:11"
    uuid: "123"
