<!-- The Kafka server that the tests start. dev/setup copies its jars. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.fissile</groupId>
  <artifactId>test-kafka</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>
